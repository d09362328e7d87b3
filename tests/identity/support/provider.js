// A company's identity provider: the real `oidc-provider` on loopback, with a page to sign in on.
import { randomUUID } from "node:crypto";
import { text } from "node:stream/consumers";
import { decodeJwt, exportJWK, generateKeyPair, SignJWT } from "jose";
import Provider, { interactionPolicy } from "oidc-provider";
import * as playwright from "playwright-core";
import { button, field, follow, heading, link, visitor } from "../../console/support/browser.js";
import { serve } from "../../console/support/wardkey.js";
import { listen } from "../../support/launcher.js";

export const CLIENT_SECRET = `secret-${randomUUID()}`;
// Each server that this process starts inherits it.
process.env.CONSOLE_SECRET = CLIENT_SECRET;

const KEY_ID = "signing";
const API_SCOPES = "tools reports";
const LIFETIMES = [
  "AccessToken",
  "ClientCredentials",
  "Grant",
  "IdToken",
  "Interaction",
  "Session",
];
const LOGIN_PAGE = `<!doctype html><title>Company</title><h1>Company</h1>
<form method="post"><label>Login <input name="login"></label><button>Continue</button></form>`;

const machine = (client_id) => ({
  client_id,
  client_secret: CLIENT_SECRET,
  grant_types: ["client_credentials"],
  response_types: [],
});

/** A native client may be sent back to any port, and a server's port is not known beforehand. */
const CONSOLE = {
  client_id: "console",
  client_secret: CLIENT_SECRET,
  application_type: "native",
  redirect_uris: ["http://localhost/sign-in/callback"],
};

/** Asks who is there, and consents to all that is asked for. */
async function interact(oidc, people, request, response) {
  const { prompt, params, session } = await oidc.interactionDetails(request, response);
  const finish = (result) => oidc.interactionFinished(request, response, result);
  if (prompt.name === "consent") {
    const grant = new oidc.Grant({ accountId: session.accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    if (params.resource) grant.addResourceScope(params.resource, params.scope);
    return finish({ consent: { grantId: await grant.save() } });
  }
  if (request.method === "GET") {
    return response.writeHead(200, { "content-type": "text/html" }).end(LOGIN_PAGE);
  }
  const accountId = `id-${new URLSearchParams(await text(request)).get("login")}`;
  return finish(people.has(accountId) ? { login: { accountId } } : { error: "access_denied" });
}

/**
 * Starts a provider with the client `console`, a client-credentials client for each of `machines`, and
 * open registration. A person with the login `ann` is `id-ann`, with the address `ann@example.com`.
 * ID tokens leave the address and the groups to UserInfo, unless `hasFullIdTokens`.
 */
export async function startCompany({ machines = [], hasFullIdTokens = false } = {}) {
  const { privateKey, publicKey } = await generateKeyPair("RS256", { extractable: true });
  const people = new Map();
  const issuer = await listen((request, response) => {
    if (company.isDown) return response.destroy();
    if (request.url.startsWith("/interaction/")) return interact(oidc, people, request, response);
    return handle(request, response);
  });

  const policy = interactionPolicy.base();
  const isGone = ({ oidc }) => !oidc.account;
  policy.get("login").checks.add(new interactionPolicy.Check("gone", "no account", isGone));
  const oidc = new Provider(issuer, {
    clients: [CONSOLE, ...machines.map(machine)],
    jwks: { keys: [{ ...(await exportJWK(privateKey)), kid: KEY_ID }] },
    cookies: { keys: [randomUUID()] },
    claims: { email: ["email", "email_verified"], profile: ["groups"] },
    scopes: ["openid", "offline_access", ...API_SCOPES.split(" ")],
    conformIdTokenClaims: !hasFullIdTokens,
    ttl: Object.fromEntries(LIFETIMES.map((name) => [name, 600])),
    interactions: { policy },
    features: {
      devInteractions: { enabled: false },
      clientCredentials: { enabled: true },
      registration: { enabled: true },
      resourceIndicators: {
        getResourceServerInfo: (_, audience) => ({
          audience,
          scope: API_SCOPES,
          accessTokenFormat: "jwt",
        }),
      },
    },
    findAccount: (_, id) => people.get(id) && { accountId: id, claims: () => people.get(id) },
    extraTokenClaims: (_, { accountId }) => accountId && { email: people.get(accountId).email },
    // The default page loads a font from another host.
    renderError(context, error) {
      context.body = error;
    },
  });

  oidc.use(async (context, next) => {
    await next();
    if (context.path !== "/token" || context.status !== 200) return;
    const { body } = context;
    if (company.nextIdToken) {
      body.id_token = await company.sign({ ...decodeJwt(body.id_token), ...company.nextIdToken });
      company.nextIdToken = undefined;
    }
    const { code, code_verifier } = context.oidc.params;
    company.secrets.push(
      ...[code, code_verifier, body.access_token, body.id_token].filter(Boolean),
    );
  });
  const handle = oidc.callback();

  const company = {
    issuer,
    publicKey,
    /** While this is set, each connection is dropped. */
    isDown: false,
    /** Claims that replace those of the next ID token. */
    nextIdToken: undefined,
    /** The client's secret, and each code, verifier and token that was exchanged. */
    secrets: [CLIENT_SECRET],

    /** Adds a person, or replaces what is known of them. */
    employ(login, groups, claims) {
      const [sub, email] = [`id-${login}`, `${login}@example.com`];
      people.set(sub, { sub, email, email_verified: true, groups, ...claims });
    },
    dismiss: (login) => people.delete(`id-${login}`),

    /** Makes a token that the provider would not give, by default with its key. */
    sign(claims, { key = privateKey, ...header } = {}) {
      const exp = Math.floor(Date.now() / 1000) + 600;
      return new SignJWT({ iss: issuer, exp, ...claims })
        .setProtectedHeader({ alg: "RS256", kid: KEY_ID, ...header })
        .sign(key);
    },

    /** Gets an access token by client credentials. */
    async tokenOf(client, resource, scope = "tools") {
      const response = await fetch(`${issuer}/token`, {
        method: "POST",
        headers: { authorization: `Basic ${btoa(`${client}:${CLIENT_SECRET}`)}` },
        body: new URLSearchParams({ grant_type: "client_credentials", resource, scope }),
      });
      if (!response.ok) throw new Error(await response.text());
      return (await response.json()).access_token;
    },
  };
  return company;
}

/** Starts a server that trusts `company`. `config` follows the `issuer` of its section `identity`. */
export async function serveFor(company, config) {
  const identity = `\n[identity]\nissuer = "${company.issuer}"\n`;
  const server = await serve({ edit: (policy) => policy + identity + config });
  return { ...server, company, otherOrigins: [company.issuer] };
}

/** The start of the section `identity.people`, for the client `console`. */
export const PEOPLE = `
[identity.people]
client_id = "console"
client_secret_env = "CONSOLE_SECRET"
`;

/** Answers the provider's page. */
export async function logIn(page, login) {
  await field(page, "Login").fill(login);
  await follow(button(page, "Continue"));
}

/** Opens `path` signed out, and goes to the provider. One that knows the browser sends it straight back. */
export async function goToCompany(page, path = "/") {
  await page.context().clearCookies({ name: "__Host-wardkey" });
  await page.goto(path);
  await follow(link(page, "Sign in with your company"));
}

/** A new browser, at the page that follows the provider's answer for `login`. */
export async function arrive(t, server, login, path) {
  const page = await visitor(t, server);
  await goToCompany(page, path);
  await logIn(page, login);
  return page;
}

export const createPasskey = (page) => follow(button(page, "Create a passkey"));

/** An HTTP client with its own cookies, for the length of the test `t`. It is quicker than a browser. */
export async function cookieJar(t, storageState) {
  const jar = await playwright.request.newContext({ storageState });
  t.after(() => jar.dispose());
  return jar;
}

/** Signs in at the provider, and gives the address that it sends `jar` back to, unvisited. */
export async function answerFor(jar, server, login) {
  let url = new URL("/sign-in/company", server.origin);
  while (url.pathname !== "/sign-in/callback") {
    let response = await jar.get(url.href, { maxRedirects: 0 });
    if (response.ok()) response = await jar.post(url.href, { form: { login }, maxRedirects: 0 });
    url = new URL(response.headers().location, url);
  }
  return url;
}

/** Gives the server the provider's `answer`, and returns its response. */
export const bring = (jar, answer) =>
  jar.get(answer.href, { headers: { accept: "text/html" }, maxRedirects: 0 });

/** Signs in with no browser, and returns the server's response to the provider's answer. */
export async function attempt(t, server, login) {
  const jar = await cookieJar(t);
  return bring(jar, await answerFor(jar, server, login));
}

/** Adds a person at the provider, and gives their page after the first sign-in. */
export async function employee(t, server, login, groups) {
  server.company.employ(login, groups);
  const page = await arrive(t, server, login);
  await createPasskey(page);
  await heading(page, "Inbox").waitFor();
  return page;
}
