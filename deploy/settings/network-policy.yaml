# Whoever reaches a Dask scheduler or worker can run any code on it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskclust
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: daskclust}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: daskclust}
