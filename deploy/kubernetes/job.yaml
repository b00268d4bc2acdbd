# A job that reads the node's mount. It needs no privileges, no key and no cloud credentials.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  template:
    spec:
      restartPolicy: OnFailure
      initContainers:
        # Until the node's warmfs pod has mounted, the folder would pass for an empty dataset.
        - name: await-mount
          image: registry.example.com/warmfs:0.1.0
          command: [sh, -c, "until warmfs status --no-walk /mnt/warmfs/data; do sleep 2; done"]
          volumeMounts:
            - &mounts
              # The folder above the mount, so that a later mount shows up too.
              name: mounts
              mountPath: /mnt/warmfs
              mountPropagation: HostToContainer
      containers:
        - name: train
          image: registry.example.com/train:1
          command: [python, train.py, /mnt/warmfs/data]
          resources:
            limits:
              nvidia.com/gpu: 1
          volumeMounts:
            - *mounts
      volumes:
        - name: mounts
          hostPath:
            path: /mnt/warmfs
            type: DirectoryOrCreate
