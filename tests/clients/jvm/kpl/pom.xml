<?xml version="1.0" encoding="UTF-8"?>
<!-- Nothing is built from this file: scripts/common.sh copies its dependencies into one folder. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardgate</groupId>
  <artifactId>test-kpl</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>software.amazon.kinesis</groupId>
      <artifactId>amazon-kinesis-producer</artifactId>
      <version>1.1.1</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
  </dependencies>
</project>
