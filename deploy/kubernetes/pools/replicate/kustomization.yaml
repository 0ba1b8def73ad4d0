resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -replicate
labels:
  - {pairs: {pool: replicate}, includeSelectors: true}
