<?xml version="1.0" encoding="UTF-8"?>
<!-- Nothing is built from this file: scripts/common.sh copies its dependencies into one folder. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardgate</groupId>
  <artifactId>test-sdk</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>software.amazon.awssdk</groupId>
      <artifactId>kinesis</artifactId>
      <version>2.41.21</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
