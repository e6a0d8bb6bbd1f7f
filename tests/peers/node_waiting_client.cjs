// The official TypeScript client, with its default time-out, collects a slow call.
// Usage: node_waiting_client.cjs BRIDGE URL
const { createRequire } = require("node:module");
const path = require("node:path");

const [command, url] = process.argv.slice(2);
const load = createRequire(path.join(process.env.PEERS_DIR, "node_modules") + path.sep);
const { Client } = load("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = load("@modelcontextprotocol/sdk/client/stdio.js");

(async () => {
  const client = new Client({ name: "claude-ai", version: "1" });
  await client.connect(new StdioClientTransport({ command, args: [url] }));
  await client.listTools();
  const results = [await client.callTool({ name: "slow", arguments: {} })];
  for (let found; (found = results.at(-1).content[0].text.match(/{"id": "\w+"}/)); ) {
    results.push(await client.callTool({ name: "mcp_remote_wait", arguments: JSON.parse(found[0]) }));
  }
  console.log(JSON.stringify(results));
  await client.close();
})();
