# One pod on each GPU node mounts the bucket on the node's /mnt/warmfs/data, and lends its RAM to the
# others. docs/gpu-cluster.md says how to make the secret, and what to change here.
apiVersion: v1
kind: Service
metadata:
  name: warmfs
  namespace: warmfs
spec:
  # The name stands for every pod's address, also before the pod is ready: that is the membership.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: warmfs
  ports:
    - name: worker
      port: 7460
    - name: metrics
      port: 9460
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: warmfs
  namespace: warmfs
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: warmfs
  # Replacing a pod ends its mount under the node's jobs, so drain the node and then delete the pod.
  updateStrategy:
    type: OnDelete
  template:
    metadata:
      labels:
        app.kubernetes.io/name: warmfs
    spec:
      nodeSelector:
        nvidia.com/gpu.present: "true"
      tolerations:
        - key: nvidia.com/gpu
          operator: Exists
          effect: NoSchedule
      priorityClassName: system-node-critical
      # RDMA finds its device by the route to an address, so it needs the node's interfaces.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      # So that top and trace can name the readers, and --rw can tell writers apart.
      hostPID: true
      # A Service called warmfs-anything would otherwise set WARMFS_* variables.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 300
      initContainers:
        # mkdir fails on the dead mount of a pod that was killed, which warmfs then clears.
        - name: mount-point
          image: registry.example.com/warmfs:0.1.0
          command: [sh, -c, "mkdir -p /mnt/warmfs/data || true"]
          volumeMounts:
            - name: mounts
              mountPath: /mnt/warmfs
      containers:
        - name: warmfs
          image: registry.example.com/warmfs:0.1.0
          args:
            - mount
            - s3://bucket/train
            - /mnt/warmfs/data
            - --foreground
            - --allow-other
            - --cache-size=64G
            - --listen=:7460
            - --workers=dns://warmfs.warmfs.svc:7460
            - --key-file=/etc/warmfs/secret/key
            - --metrics=:9460
          envFrom:
            - secretRef:
                name: warmfs-cloud
                optional: true
          ports:
            - name: worker
              containerPort: 7460
            - name: metrics
              containerPort: 9460
          # There is no liveness probe: the supervisor replaces a process that hangs, and keeps the mount.
          readinessProbe:
            httpGet:
              path: /health
              port: metrics
          resources:
            requests:
              cpu: "4"
            limits:
              memory: 68Gi # the cache, the buffers and the connections
              rdma/hca: 1 # as your RDMA device plugin names it; leave it out for TCP
          securityContext:
            privileged: true # for Bidirectional, and with it /dev/fuse
            capabilities:
              add: [IPC_LOCK] # RDMA pins the cache
          volumeMounts:
            - name: mounts
              mountPath: /mnt/warmfs
              mountPropagation: Bidirectional
            - name: state
              mountPath: /var/lib/warmfs
            - name: key
              mountPath: /etc/warmfs/secret
              readOnly: true
      volumes:
        - name: mounts
          hostPath:
            path: /mnt/warmfs
            type: DirectoryOrCreate
        # The worker's identity, and so its share of the blocks, outlasts the pod.
        - name: state
          hostPath:
            path: /var/lib/warmfs
            type: DirectoryOrCreate
        - name: key
          secret:
            secretName: warmfs-key
            defaultMode: 0400
