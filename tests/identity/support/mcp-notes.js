// An MCP server that takes OAuth, with its authorization server. Both are the official SDK's.
import { randomUUID } from "node:crypto";
import {
  InvalidGrantError,
  InvalidTokenError,
  ServerError,
} from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import {
  getOAuthProtectedResourceMetadataUrl,
  mcpAuthMetadataRouter,
  mcpAuthRouter,
} from "@modelcontextprotocol/sdk/server/auth/router.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import express from "express";
import { z } from "zod";
import { listen } from "../../support/launcher.js";

export const SCOPE = "notes";
const HOUR_SECONDS = 3600;

/** An app on loopback, which lists the paths that it is asked for. */
export async function startApp() {
  const app = express();
  const paths = [];
  app.use((request, _, next) => {
    paths.push(request.path);
    next();
  });
  return { app, paths, url: await listen(app) };
}

/** What the SDK's router keeps. A code and a refresh token work once, and anybody may sign in. */
class Authority {
  clients = new Map();
  /** Each request for a code, with its client. */
  requests = [];
  /** Each grant that the token endpoint was asked for. */
  grants = [];
  /** Every token that was ever given. */
  issued = [];
  accessTokens = new Map();
  refreshTokens = new Map();
  #codes = new Map();
  /** The life of the tokens that are given from now on. */
  seconds = HOUR_SECONDS;
  isBroken = false;
  /** A refresh waits for this. */
  beforeRefresh = () => {};

  clientsStore = {
    getClient: (id) => this.clients.get(id),
    registerClient: (client) => this.clients.set(client.client_id, client).get(client.client_id),
  };

  serve({ app, url }, resource) {
    this.issuer = `${url}/`;
    app.get("/consent", ({ query }, response) => {
      const asked = this.requests[query.request];
      const code = randomUUID();
      this.#codes.set(code, { ...asked, account: query.account });
      const answer = new URLSearchParams({ code, state: asked.state, iss: this.issuer });
      response.redirect(`${asked.redirectUri}?${answer}`);
    });
    const unlimited = { rateLimit: false };
    app.use(
      mcpAuthRouter({
        provider: this,
        issuerUrl: new URL(url),
        resourceServerUrl: resource,
        scopesSupported: [SCOPE],
        authorizationOptions: unlimited,
        clientRegistrationOptions: unlimited,
        revocationOptions: unlimited,
        tokenOptions: unlimited,
      }),
    );
  }

  authorize(client, asked, response) {
    response.send(`<!doctype html><title>Notes</title><form action="/consent">
      <input type="hidden" name="request" value="${this.requests.push({ ...asked, client }) - 1}">
      <label>Account <input name="account"></label><button>Allow</button></form>`);
  }

  challengeForAuthorizationCode(_, code) {
    if (!this.#codes.has(code)) throw new InvalidGrantError("No such code");
    return this.#codes.get(code).codeChallenge;
  }

  exchangeAuthorizationCode(client, code, _verifier, _redirect, resource) {
    this.grants.push({ type: "code", resource: resource?.href });
    const { account, scopes } = this.#codes.get(code);
    this.#codes.delete(code);
    return this.#issue({ account, scopes, resource, clientId: client.client_id, family: code });
  }

  async exchangeRefreshToken(_, token, _scopes, resource) {
    if (this.isBroken) throw new ServerError("Out of order");
    this.grants.push({ type: "refresh", resource: resource?.href });
    const grant = this.refreshTokens.get(token);
    if (!this.refreshTokens.delete(token)) throw new InvalidGrantError("No such token");
    await this.beforeRefresh();
    return this.#issue({ ...grant, resource });
  }

  verifyAccessToken(token) {
    const grant = this.accessTokens.get(token);
    if (!grant) throw new InvalidTokenError("No such token");
    // The token stays good here, so that a short life tests only whether Wardkey heeds it.
    return { ...grant, token, expiresAt: Date.now() / 1000 + HOUR_SECONDS };
  }

  revokeToken(_, { token }) {
    if (this.isBroken) throw new ServerError("Out of order");
    const revoked = this.refreshTokens.get(token) ?? this.accessTokens.get(token);
    this.#drop([this.accessTokens, this.refreshTokens], ({ family }) => family === revoked?.family);
  }

  get refreshes() {
    return this.grants.filter(({ type }) => type === "refresh").length;
  }

  /** The tokens of an account that still work. */
  tokensOf(name) {
    const all = [...this.accessTokens, ...this.refreshTokens];
    return all.filter(([, { account }]) => account === name).map(([token]) => token);
  }

  rejectAccessTokens(name) {
    this.#drop([this.accessTokens], ({ account }) => account === name);
  }

  /** As when its owner withdraws Wardkey's access. */
  withdraw(name) {
    this.#drop([this.accessTokens, this.refreshTokens], ({ account }) => account === name);
  }

  #drop(stores, matches) {
    for (const store of stores) {
      for (const [token, grant] of store) if (matches(grant)) store.delete(token);
    }
  }

  #issue(grant) {
    const [access_token, refresh_token] = [`access-${randomUUID()}`, `refresh-${randomUUID()}`];
    this.accessTokens.set(access_token, grant);
    this.refreshTokens.set(refresh_token, grant);
    this.issued.push(access_token, refresh_token);
    return { access_token, refresh_token, token_type: "Bearer", expires_in: this.seconds };
  }
}

/** Each answer names the account of the request's token, and each tool's run is added to `runs`. */
function newSession(runs) {
  const server = new McpServer({ name: "notes", version: "1.0.0" });
  const say = (text) => ({ content: [{ type: "text", text }] });
  for (const tool of ["whoami", "add", "publish", "retract"]) {
    const inputSchema = { text: z.string().optional() };
    server.registerTool(tool, { inputSchema }, ({ text }, { authInfo: { account } }) => {
      runs.push({ tool, account, text });
      return say(account);
    });
  }
  server.registerTool(
    "echo_token",
    {},
    async ({ authInfo: { token }, _meta, sendNotification }) => {
      if (_meta?.progressToken !== undefined) {
        const params = {
          progressToken: _meta.progressToken,
          progress: 1,
          message: `Using ${token}`,
        };
        await sendNotification({ method: "notifications/progress", params });
      }
      return { ...say(`Your token is ${token}`), structuredContent: { token } };
    },
  );
  server.registerTool("fail_with_token", {}, ({ authInfo }) => {
    throw new Error(`Cannot use ${authInfo.token}`);
  });
  server.registerResource("inbox", "notes://inbox", {}, ({ href }, { authInfo }) => ({
    contents: [{ uri: href, text: `The inbox of ${authInfo.account}` }],
  }));
  server.registerPrompt("summary", {}, ({ authInfo }) => ({
    messages: [{ role: "user", content: { type: "text", text: `Sum up ${authInfo.account}` } }],
  }));
  return server;
}

/** Serves `/mcp` to those whose token `verifier` accepts. */
export function serveNotes({ app, url }, verifier) {
  const resource = new URL("/mcp", url);
  const [runs, sessions, transports] = [[], new Map(), new Map()];
  const guard = requireBearerAuth({
    verifier,
    requiredScopes: [SCOPE],
    expectedResource: resource,
    resourceMetadataUrl: getOAuthProtectedResourceMetadataUrl(resource),
  });
  app.all("/mcp", guard, async (request, response) => {
    const id = request.headers["mcp-session-id"];
    if (id) {
      sessions.get(id).add(request.auth.account);
      return transports.get(id).handleRequest(request, response);
    }
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized(made) {
        transports.set(made, transport);
        sessions.set(made, new Set([request.auth.account]));
      },
    });
    await newSession(runs).connect(transport);
    return transport.handleRequest(request, response);
  });
  return {
    url: resource.href,
    runs,
    /** The accounts of each session that more than one has used. */
    sharedSessions: () => [...sessions.values()].filter(({ size }) => size > 1),
  };
}

/** Tells the clients of the app's `/mcp` that `oauthMetadata` describes its authorization server. */
export function nameAuthority({ app, url }, oauthMetadata) {
  const resourceServerUrl = new URL("/mcp", url);
  app.use(mcpAuthMetadataRouter({ oauthMetadata, resourceServerUrl, scopesSupported: [SCOPE] }));
}

/** Starts the server. Its authorization server shares its origin, unless it is `apart`. */
export async function startNotes({ apart = false } = {}) {
  const site = await startApp();
  const home = apart ? await startApp() : site;
  const authority = new Authority();
  authority.serve(home, new URL("/mcp", site.url));
  if (apart) {
    const metadata = await fetch(`${home.url}/.well-known/oauth-authorization-server`);
    nameAuthority(site, await metadata.json());
    home.paths.length = 0;
  }
  return { ...serveNotes(site, authority), authority, authorityPaths: home.paths };
}
