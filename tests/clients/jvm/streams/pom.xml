<?xml version="1.0" encoding="UTF-8"?>
<!-- Nothing is built from this file: scripts/common.sh copies its dependencies into one folder. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardgate</groupId>
  <artifactId>test-streams</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-streams</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
