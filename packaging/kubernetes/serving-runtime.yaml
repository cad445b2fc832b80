# A runtime for KServe's InferenceServices of the format onnx. Each pod runs a daemon, stores
# model.onnx of the service's storageUri under the service's name, and serves it.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: vkinfer
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - name: onnx
      version: "1"
  protocolVersions:
    - v2
  containers:
    - name: kserve-container
      # Your own image, with bash, vkinfer and the GPU's Vulkan driver.
      image: registry.example/vkinfer:0.2.0
      command:
        - bash
        - -ec
        - |
          vkinferd --socket "$VKINFER_SOCKET" --state-dir "$HOME/state" & daemon=$!
          until vkinfer status >/dev/null 2>&1; do kill -0 "$daemon"; sleep 0.1; done
          vkinfer add "$MODEL_NAME" "$MODEL_FILE"
          # Who may connect is decided by the cluster's ingress and network policy.
          vkinfer-kserve --listen "$LISTEN" --allow-anonymous & gateway=$!
          trap 'kill "$gateway"; wait "$gateway"; kill "$daemon"; wait "$daemon"; exit' TERM
          # The pod restarts if either ends.
          wait -n || true
          exit 1
      env:
        - {name: HOME, value: /var/lib/vkinfer}
        - {name: VKINFER_SOCKET, value: /var/lib/vkinfer/socket}
        - {name: MODEL_NAME, value: "{{.Name}}"}
        - {name: MODEL_FILE, value: /mnt/models/model.onnx}
        - {name: LISTEN, value: "0.0.0.0:8080"}
        # NVIDIA's container runtime provides its Vulkan driver only with `graphics`.
        - {name: NVIDIA_DRIVER_CAPABILITIES, value: "graphics,utility"}
      ports:
        - {containerPort: 8080, protocol: TCP}
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
      resources:
        limits:
          # Or amd.com/gpu, or gpu.intel.com/i915.
          nvidia.com/gpu: "1"
      securityContext:
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        runAsUser: 1000
      volumeMounts:
        - {name: state, mountPath: /var/lib/vkinfer}
  volumes:
    - {name: state, emptyDir: {}}
