"""Mocks Bedrock and Vertex on loopback. Each checks a request's credentials as the real service does."""

import hashlib
import hmac
import json
import re
import struct
import zlib
from base64 import b64decode, b64encode, urlsafe_b64decode
from functools import cache
from urllib.parse import parse_qs, quote, unquote

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from tests.provider import Canned, Request, working

AWS_SECRET = "made/up+secret7c1d9e4b2a6f8035"
AWS_SESSION = "made-up-session-token-5e2b9d"
GOOGLE_TOKEN = "ya29.made-up-token-8d3f1a"
EVENT_STREAM = "application/vnd.amazon.eventstream"


def aws_env(server):
    return {
        "ANTHROPIC_BEDROCK_BASE_URL": f"http://{server.address}",
        "AWS_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": "AKIAMADEUP0000000000",
        "AWS_SECRET_ACCESS_KEY": AWS_SECRET,
        "AWS_SESSION_TOKEN": AWS_SESSION,
    }


def has_valid_signature(request):
    """Works out Signature Version 4 from AWS's description of it, without botocore."""
    pattern = r"AWS4-HMAC-SHA256 Credential=\w+/(\d+/eu-west-1/bedrock/aws4_request), "
    found = re.fullmatch(pattern + r"SignedHeaders=(\S+), Signature=(\w+)", request.headers["authorization"])
    if not found or request.headers.get("x-amz-security-token") != AWS_SESSION:
        return False
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in names.split(";"))
    canonical = ["POST", quote(request.path), "", headers, names, hashlib.sha256(request.raw).hexdigest()]
    request_hash = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{AWS_SECRET}".encode()
    signed = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, request_hash])
    for part in (*scope.split("/"), signed):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def stream_message(payload, **headers):
    """Frames one message of Amazon's binary event stream."""
    head = b""
    for name, value in headers.items():
        name = f":{name.replace('_', '-')}".encode()
        head += bytes([len(name)]) + name + b"\x07" + struct.pack(">H", len(value)) + value.encode()
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", len(head) + len(body) + 16, len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


def bedrock(answer=working):
    """Returns a reply function that serves `answer`, a mock of Anthropic's API, in Bedrock's form."""

    def serve(request):
        if request.headers["authorization"].startswith("AWS4") and not has_valid_signature(request):
            return Canned({"message": "The request signature we calculated does not match."}, 403)
        _, _, model, action = request.path.split("/")
        if action == "count-tokens":
            assert json.loads(b64decode(request.body["input"]["invokeModel"]["body"]))["max_tokens"]
            return Canned({"inputTokens": 7})
        if request.body.keys() & {"model", "stream", "context_management"}:
            return Canned({"message": "Extra inputs are not permitted"}, 400)
        # Bedrock answers under Anthropic's own name for the model.
        plain = {"model": re.sub(r".*anthropic\.|-v1:0", "", unquote(model)), "stream": "stream" in action}
        reply = answer(Request("/v1/messages", request.headers, request.body | plain))
        if not plain["stream"] or reply.status != 200:
            return reply
        events = re.findall(rb"data: (.*)", b"".join(reply.pieces()))
        chunks = [{"bytes": b64encode(event).decode(), "p": "abcd"} for event in events]
        framed = b"".join(stream_message(each, message_type="event", event_type="chunk") for each in chunks)
        # A message may arrive in any number of pieces.
        return Canned([framed[start : start + 97] for start in range(0, len(framed), 97)], kind=EVENT_STREAM)

    return serve


@cache
def _service_account_key():
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def google_env(server, folder):
    """Writes the file of a service account whose tokens come from the mock server."""
    pem = _service_account_key().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "made-up-project",
        "client_email": "tests@made-up-project.invalid",
        "private_key": pem.decode(),
        "token_uri": f"http://{server.address}/token",
    }
    (folder / "account.json").write_text(json.dumps(account))
    return {
        "ANTHROPIC_VERTEX_BASE_URL": f"http://{server.address}/v1",
        "CLOUD_ML_REGION": "us-east5",
        "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "account.json"),
    }


def vertex(answer=working):
    """Returns a reply function that issues tokens, and serves `answer` in Vertex's form."""

    def serve(request):
        if request.path == "/token":
            signed, _, signature = parse_qs(request.raw)[b"assertion"][0].rpartition(b".")
            key = _service_account_key().public_key()
            key.verify(urlsafe_b64decode(signature + b"=="), signed, padding.PKCS1v15(), hashes.SHA256())
            return Canned({"access_token": GOOGLE_TOKEN, "expires_in": 3600})
        if request.headers["authorization"] != f"Bearer {GOOGLE_TOKEN}":
            return Canned({"error": {"code": 401, "message": "Invalid credentials."}}, 401)
        model = request.path.rpartition("/")[2].partition(":")[0]
        if model == "count-tokens":
            return Canned({"input_tokens": 7})
        return answer(Request("/v1/messages", request.headers, request.body | {"model": model}))

    return serve
