#!/usr/bin/python3
"""with_servers.py COMMAND...: runs COMMAND with real servers on loopback.

WARMFS_TEST_S3_ENDPOINT, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY reach MinIO, where
WARMFS_TEST_S3_BUCKET is empty. nginx serves the folder WARMFS_TEST_WEB_ROOT at
WARMFS_TEST_HTML_URL and WARMFS_TEST_JSON_URL; Apache serves WARMFS_TEST_APACHE_ROOT at
WARMFS_TEST_APACHE_URL, and Python likewise. A server that is not installed sets nothing.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from s3_server import MinIO
from servers import Unavailable, isolated_environment
from web_servers import Apache, Nginx, Python


def minio_variables(minio):
    return minio.credentials | {"WARMFS_TEST_S3_ENDPOINT": minio.endpoint,
                                "WARMFS_TEST_S3_BUCKET": minio.make_bucket()}


def nginx_variables(nginx):
    return {"WARMFS_TEST_WEB_ROOT": str(nginx.root), "WARMFS_TEST_HTML_URL": nginx.html_url,
            "WARMFS_TEST_JSON_URL": nginx.json_url}


def folder_variables(server):
    name = f"WARMFS_TEST_{type(server).__name__.upper()}"
    return {f"{name}_ROOT": str(server.root), f"{name}_URL": server.url}


def main(command):
    environment = isolated_environment()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="warmfs-servers-"))
        os.chmod(folder, 0o755)  # Apache gives up root's rights
        for server, variables in [(MinIO, minio_variables), (Nginx, nginx_variables),
                                  (Apache, folder_variables), (Python, folder_variables)]:
            try:
                environment |= variables(stack.enter_context(server(folder)))
            except Unavailable as reason:
                print(reason, file=sys.stderr)
        return subprocess.call(command, env=environment)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else __doc__)
