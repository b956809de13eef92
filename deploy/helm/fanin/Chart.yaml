apiVersion: v2
name: fanin
description: Join parallel work back together on Kafka, exactly once.
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
