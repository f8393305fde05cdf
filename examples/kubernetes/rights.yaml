# All that Aliquot may do in a cluster. Sessions have a namespace apart from the controller's,
# because whoever may make pods in a namespace can read its secrets and claims.
apiVersion: v1
kind: Namespace
metadata:
  name: aliquot
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: aliquot-sessions
  labels:
    # Enough with a `storage_class`. To use folders of the nodes, write `privileged`.
    pod-security.kubernetes.io/enforce: baseline
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: aliquot, namespace: aliquot}
---
# To know what is free.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: aliquot}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: aliquot}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: aliquot}
subjects: [{kind: ServiceAccount, name: aliquot, namespace: aliquot}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: aliquot, namespace: aliquot-sessions}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, get, list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: aliquot, namespace: aliquot-sessions}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: aliquot}
subjects: [{kind: ServiceAccount, name: aliquot, namespace: aliquot}]
