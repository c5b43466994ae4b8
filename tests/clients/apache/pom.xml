<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the jars of the Apache RocketMQ broker, which benchmarks run as the peer. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>dev.tminus</groupId>
  <artifactId>apache-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <properties>
    <rocketmq.version>5.5.0</rocketmq.version>
  </properties>
  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-proxy</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>
