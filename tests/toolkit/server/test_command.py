import socket

import pytest


def test_a_port_in_use_is_one_line(cli, bundle):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli("serve", "--model", bundle, "--port", port, timeout=60)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert f"port {port}" in line and "in use" in line and "--port" in line


@pytest.mark.parametrize("wrong", ["--port=70000", "--max-queue=0", "--max-upload-mb=nan", "--beam=0", "--host="])
def test_a_wrong_setting_is_one_line(cli, bundle, wrong):
    result = cli("serve", "--model", bundle, "--port=0", wrong, timeout=60)
    assert result.returncode == 2
    [line] = result.stderr.splitlines()
    assert wrong.strip("-").partition("=")[0] in line
