"""Service accounts with given rights, on the sandbox's API server."""

from extender.sandbox.manifests import eventually

RBAC = "rbac.authorization.k8s.io"


async def account_token(sandbox, name, role=None, namespace=None):
    """`role` names a ClusterRole or lists rules. It holds in `namespace`, or else everywhere."""
    account = {"name": name, "namespace": "default"}
    await sandbox.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    if isinstance(role, list):
        await sandbox.create(_rbac("ClusterRole", name, rules=role))
        role = name
    if role:
        await sandbox.create(
            _rbac(
                "RoleBinding" if namespace else "ClusterRoleBinding",
                name,
                namespace,
                roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                subjects=[{"kind": "ServiceAccount", **account}],
            )
        )
        first_rule = (await sandbox.get(f"/apis/{RBAC}/v1/clusterroles/{role}"))["rules"][0]
        await eventually(lambda: _may(sandbox, name, first_rule, namespace))
    return await sandbox.service_account_token("default", name)


def _rbac(kind, name, namespace=None, **fields):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, **fields}


async def _may(sandbox, name, rule, namespace):
    action = {"group": rule["apiGroups"][0], "resource": rule["resources"][0]}
    spec = {
        "user": f"system:serviceaccount:default:{name}",
        "resourceAttributes": action | {"verb": rule["verbs"][0], "namespace": namespace},
    }
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return (await sandbox.post(path, {"spec": spec}))["status"]["allowed"]
