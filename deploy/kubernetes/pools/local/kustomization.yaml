resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -local
labels:
  - {pairs: {pool: local}, includeSelectors: true}
# Stitching uses CPU and memory, where other pools mostly wait.
patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: replace, path: /spec/triggers/0/metadata/targetValue, value: "4"}
