resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -comfyui
labels:
  - {pairs: {pool: comfyui}, includeSelectors: true}
