resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -fal
labels:
  - {pairs: {pool: fal}, includeSelectors: true}
