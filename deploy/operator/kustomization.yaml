apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daskjob.yaml]
components: [../settings]
replacements:
  - source: {kind: ConfigMap, name: daskclust, fieldPath: data.WORKERS}
    targets:
      - select: {kind: DaskJob}
        fieldPaths: [spec.cluster.spec.worker.replicas]
