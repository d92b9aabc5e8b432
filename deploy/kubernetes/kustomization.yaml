# docs/deploy.md says what this needs: an image, the secrets, and a source for the autoscaler's metric.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [scheduler.yaml, worker.yaml]
images:
  - { name: tickwheel, newName: tickwheel, newTag: 0.1.0 }
