"""Fixtures that start PostgreSQL, MariaDB and Spark on loopback."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import pytest


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("LINEAL_TEST_ALL") else pytest.skip)(f"{what} is absent")
    return found


def require_package(module, name):
    """These take long to start, so they wait to be asked for."""
    if not os.environ.get("LINEAL_TEST_SERVERS"):
        pytest.skip("Spark and MariaDB are tested by `make servers`")
    require(find_spec(module), name)


def program(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return require(shutil.which(name, path=path), name)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def serve_postgres():
    control = program("pg_ctl", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))
    # PostgreSQL does not run as root.
    user, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def pg_ctl(*arguments):
            command = [control, "-D", f"{folder}/data", "-s", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True)

        pg_ctl("init", "-o", "-U test -A trust -E UTF8 --no-locale --no-sync")
        pg_ctl("start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F")
        try:
            yield f"postgresql://test:hunter22@127.0.0.1:{port}/postgres"
        finally:
            pg_ctl("stop", "-m", "immediate")


postgres = pytest.fixture(serve_postgres, scope="session", name="postgres")


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory):
    """Its port."""
    require_package("pymysql", "PyMySQL")
    import pymysql

    folder, port = tmp_path_factory.mktemp("mariadb"), free_port()
    settings = [
        f"--datadir={folder}",
        f"--socket={folder}/socket",
        f"--port={port}",
        "--bind-address=127.0.0.1",
    ]
    settings += [
        "--skip-grant-tables",
        "--skip-innodb",
        "--default-storage-engine=Aria",
        "--user=root",
    ]
    with subprocess.Popen(
        [program("mariadbd"), "--no-defaults", *settings], stderr=subprocess.DEVNULL
    ) as server:
        try:
            while server.poll() is None:
                try:
                    with pymysql.connect(host="127.0.0.1", port=port) as connection:
                        connection.cursor().execute("CREATE DATABASE test CHARACTER SET utf8mb4")
                    break
                except pymysql.OperationalError:
                    time.sleep(0.1)
            yield port
        finally:
            server.kill()


def start_spark(master, **more):
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    from pyspark.sql import SparkSession

    settings = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    settings |= {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
    return SparkSession.builder.master(master).config(map=settings | more).getOrCreate()


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """Each task gets two attempts."""
    require_package("pyspark", "PySpark")
    program("java")
    settings = {
        "spark.sql.session.timeZone": "Asia/Tokyo",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
        # Compiling would take longer than it saves on so few rows.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.sql.codegen.wholeStage": "false",
    }
    with start_spark("local[2,2]", **settings) as session:
        yield session
