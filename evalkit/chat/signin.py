"""Who a request says it comes from: a key, a gateway's headers, or an Entra ID token for one of Azure's clouds."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalkit.errors import ServiceError
from evalkit.privacy import describe, is_secret, secret_values
from evalkit.settings import exported, setting


class Cloud(NamedTuple):
    scope: str  # of an Entra ID token for its models
    authority: str  # where one signs in


PUBLIC = Cloud("https://ai.azure.com/.default", "login.microsoftonline.com")
GOVERNMENT = Cloud("https://cognitiveservices.azure.us/.default", "login.microsoftonline.us")
CHINA = Cloud("https://cognitiveservices.azure.cn/.default", "login.chinacloudapi.cn")
# Only Microsoft's own AI hosts get a token. Anyone can have some other name under these domains.
AZURE_HOSTS = {
    f".{service}.azure.{domain}": cloud
    for service in ("openai", "services.ai", "cognitiveservices")
    for domain, cloud in {"com": PUBLIC, "us": GOVERNMENT, "cn": CHINA}.items()
} | {
    ".api.cognitive.microsoft.com": PUBLIC._replace(scope="https://cognitiveservices.azure.com/.default"),
    ".api.cognitive.microsoft.us": GOVERNMENT,
    ".api.cognitive.azure.cn": CHINA,
}


@dataclass(repr=False)
class SignIn:
    """For one model's calls during one run."""

    key: str | None  # or the latest token
    key_setting: str
    headers: dict[str, str]
    credential: Any
    cloud: Cloud | None
    _expires: float = 0
    _renewing: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def secrets(self) -> list[str]:
        own = [self.key] if self.key and is_secret("key", self.key) else []
        return own + secret_values(self.headers.items())

    @property
    def what_to_check(self) -> str:
        """If access is refused."""
        return "the role of your Entra ID identity" if self.credential else f"{self.key_setting} or api_key"

    async def authorization(self) -> str | None:
        """The header of that name, unless the user's own headers have it."""
        if "authorization" in map(str.lower, self.headers):
            return None
        has_key = self.key or secret_values(self.headers.items())
        if self.credential or (self.cloud and not has_key):
            async with self._renewing:
                if time.time() > self._expires - 120:  # renewed before it can expire in flight
                    await asyncio.to_thread(self._renew)
        return f"Bearer {self.key}" if self.key else None

    def _renew(self) -> None:
        self.credential = self.credential or default_credential(self.cloud)
        try:
            with exported():
                token = self.credential.get_token((self.cloud or PUBLIC).scope)
        except Exception as error:  # each kind of credential has its own
            raise ServiceError(
                f"Could not sign in with Entra ID ({describe(error)}). Run `az login`, or set {self.key_setting}."
            ) from None
        self.key, self._expires = token.token, token.expires_on


def cloud_of(url: str) -> Cloud | None:
    host = urlsplit(url.strip()).hostname or ""
    return next((cloud for ending, cloud in AZURE_HOSTS.items() if host.endswith(ending)), None)


def default_credential(cloud: Cloud | None) -> Any:
    from azure.identity import DefaultAzureCredential

    is_sovereign = cloud and cloud.authority != PUBLIC.authority and not setting("AZURE_AUTHORITY_HOST")
    with exported():
        return DefaultAzureCredential(authority=cloud.authority) if cloud and is_sovereign else DefaultAzureCredential()
