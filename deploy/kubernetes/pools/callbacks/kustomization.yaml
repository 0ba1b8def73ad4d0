resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -callbacks
labels:
  - {pairs: {pool: callbacks}, includeSelectors: true}
