configMapGenerator:
  - name: limner
    # Add ComfyUI workflows here.
    files: [limner.toml]
