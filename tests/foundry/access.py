"""Ways into the fake that never ask Azure, or a metadata address, for a token."""

import datetime
import ipaddress
import os
import time
from pathlib import Path

TOKEN = "made-up-bearer-token"
# Loaded by every Python that has its folder on PYTHONPATH, notebook kernels included.
SITECUSTOMIZE = f'''
import time

import azure.identity
from azure.core.credentials import AccessToken


class Credential:
    def get_token(self, *scopes, **options):
        return AccessToken("{TOKEN}", int(time.time()) + 3600)


azure.identity.DefaultAzureCredential = Credential
'''


class Credential:
    def get_token(self, *scopes, **options):
        from azure.core.credentials import AccessToken

        assert scopes == ("https://ai.azure.com/.default",)
        return AccessToken(TOKEN, int(time.time()) + 3600)


def client(endpoint, credential=None):
    """A real AIProjectClient. Its own sign-in policy refuses plain HTTP, so this one stands in."""
    from azure.ai.projects import AIProjectClient
    from azure.core.pipeline.policies import SansIOHTTPPolicy

    credential = credential or Credential()

    class Bearer(SansIOHTTPPolicy):
        def on_request(self, request):
            token = credential.get_token("https://ai.azure.com/.default").token
            request.http_request.headers["Authorization"] = f"Bearer {token}"

    return AIProjectClient(endpoint, credential, authentication_policy=Bearer(), retry_backoff_factor=0)


def environment(endpoint, folder):
    """The variables with which an unchanged `ek.Foundry()` in another process reaches a fake that serves TLS."""
    (Path(folder) / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return {
        "AZURE_AI_PROJECT_ENDPOINT": endpoint,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")])),
        # Should sitecustomize ever fail to load, the real credential tries the environment alone, and gives up.
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "NO_PROXY": "127.0.0.1",
    } | dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"), str(Path(folder) / "certificate.pem"))


def write_certificate(folder):
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=127.0.0.1"), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    paths = Path(folder) / "certificate.pem", Path(folder) / "key.pem"
    Path(folder).mkdir(parents=True, exist_ok=True)
    pem = serialization.Encoding.PEM
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return paths
