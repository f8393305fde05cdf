"""The Kubernetes engine. Aliquot chooses the node, so its pods pass no other queue."""
