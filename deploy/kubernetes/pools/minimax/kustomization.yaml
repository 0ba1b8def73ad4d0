resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -minimax
labels:
  - {pairs: {pool: minimax}, includeSelectors: true}
