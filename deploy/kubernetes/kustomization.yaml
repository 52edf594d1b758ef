apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [rekey.yaml, apply.yaml]
images:
  - {name: orderly, newName: orderly, newTag: dev}
configMapGenerator:
  - name: orderly
    literals:
      - ORDERLY_BROKERS=kafka:9092
      - ORDERLY_NAME=orders
