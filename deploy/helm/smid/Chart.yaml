apiVersion: v2
name: smid
description: Finds a broken GPU host, takes it out of service, repairs it and puts it back
version: 0.2.0
appVersion: 0.2.0
# From 1.30, admission policies are on and a pod's token names its node.
kubeVersion: ">=1.30.0-0"
