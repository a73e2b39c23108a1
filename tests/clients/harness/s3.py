"""moto's S3 server."""

import boto3
from pyarrow.fs import S3FileSystem

from harness.aws import REGION, accepts
from harness.processes import CACHE, free_port


class S3:
    def __init__(self, processes):
        port = free_port()
        command = [CACHE / "moto/bin/moto_server", "-H", "127.0.0.1", "-p", port]
        processes.start("moto", command).until(lambda: accepts(port), "its port to open")
        self.url = f"http://127.0.0.1:{port}"
        self.client = boto3.client("s3", endpoint_url=self.url)

    def filesystem(self):
        keys = {"access_key": "test", "secret_key": "test"}
        return S3FileSystem(endpoint_override=self.url, region=REGION, **keys)

    def keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [entry["Key"] for page in pages for entry in page.get("Contents", [])]

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()
