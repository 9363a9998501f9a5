apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [jobs.yaml]
components: [../settings]
patches:
  - path: every-pod.yaml
    target: {kind: Job}
replacements:
  - source: {kind: ConfigMap, name: daskclust, fieldPath: data.WORKERS}
    targets:
      - select: {kind: Job, name: daskclust-workers}
        fieldPaths: [spec.parallelism]
