# What every pool is made from. ../wiring fills in the words in capitals.
resources: [deployment.yaml, scaler.yaml]
