resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -gemini
labels:
  - {pairs: {pool: gemini}, includeSelectors: true}
