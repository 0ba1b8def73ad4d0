resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -ark
labels:
  - {pairs: {pool: ark}, includeSelectors: true}
