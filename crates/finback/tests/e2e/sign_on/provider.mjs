// An OpenID Connect provider, in a test's folder. It reads the people and their groups from `people.json`, and spoils
// its ID tokens as the file `fault` says.

import { generateKeyPairSync, sign } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";

const [library, host, redirectUri] = process.argv.slice(2);
const { default: Provider } = await import(library);
const newKey = () => generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey;
const key = newKey();

const provider = new Provider(`http://${host}:7480`, {
  clients: [{
    client_id: "finback",
    client_secret: "the client's secret",
    redirect_uris: [redirectUri],
    grant_types: ["authorization_code", "refresh_token"],
  }],
  jwks: { keys: [key.export({ format: "jwk" })] },
  cookies: { keys: ["test"] },
  claims: { profile: ["preferred_username"], email: ["email"], groups: ["groups"] },
  rotateRefreshToken: true,
  findAccount(_, sub) {
    const person = JSON.parse(readFileSync("people.json", "utf8"))[sub];
    return person && { accountId: sub, claims: () => ({ sub, ...person }) };
  },
});

function resign(token, changes, signer = key) {
  const [head, body] = token.split(".");
  const claims = { ...JSON.parse(Buffer.from(body, "base64url")), ...changes };
  const text = `${head}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
  return `${text}.${sign("sha256", Buffer.from(text), signer).toString("base64url")}`;
}

let firstToken;
const faults = {
  none: (token) => resign(token, {}),
  expired: (token) => resign(token, { exp: Math.floor(Date.now() / 1000) - 60 }),
  audience: (token) => resign(token, { aud: "another-client" }),
  issuer: (token) => resign(token, { iss: "https://other.example" }),
  forged: (token) => resign(token, {}, newKey()),
  replayed: () => firstToken,
};

provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") {
    // Its pages would fetch a font.
    context.body = context.body.replace(/@import url\(.*?\);/, "");
  } else if (context.body?.id_token) {
    firstToken ??= context.body.id_token;
    context.body.id_token = faults[existsSync("fault") ? readFileSync("fault", "utf8") : "none"](context.body.id_token);
  }
});
provider.listen(7480, host, () => console.log("listening"));
