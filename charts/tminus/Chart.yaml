apiVersion: v2
name: tminus
description: The operator for Tminus, a broker for delayed messages that RocketMQ clients can use
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
keywords: [rocketmq, delayed-messages, operator]
