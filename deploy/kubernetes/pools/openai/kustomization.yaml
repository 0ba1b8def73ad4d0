resources: [../../worker]
transformers: [../../wiring]
nameSuffix: -openai
labels:
  - {pairs: {pool: openai}, includeSelectors: true}
