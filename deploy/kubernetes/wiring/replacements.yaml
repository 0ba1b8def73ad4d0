# Runs last in each pool's kustomization, when the pool's name and label are known.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: wiring
replacements:
  - source: {kind: Deployment, fieldPath: metadata.labels.pool}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.args.1]
        options: {delimiter: "=", index: 1}
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.0.metadata.url]
        options: {delimiter: "=", index: 1}
  - source: {kind: Deployment, fieldPath: metadata.name}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.envFrom.1.secretRef.name]
      - select: {kind: ScaledObject}
        fieldPaths: [spec.scaleTargetRef.name]
  - source: {kind: ScaledObject, fieldPath: spec.triggers.0.metadata.targetValue}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.args.2]
        options: {delimiter: "=", index: 1}
