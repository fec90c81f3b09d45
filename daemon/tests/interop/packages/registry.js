// An npm registry on loopback that holds some packed packages, so that npm itself picks among them.

import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";

import { execute } from "../sdk/sandbox.js";

export async function manifestOf(tarball) {
  return JSON.parse((await execute("tar", ["-xzOf", tarball, "package/package.json"])).stdout);
}

export async function serveRegistry(tarballs) {
  const routes = new Map();
  const server = http.createServer((request, response) => {
    const body = routes.get(request.url);
    response.writeHead(body ? 200 : 404).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}`;
  for (const tarball of tarballs) {
    const manifest = await manifestOf(tarball);
    const { name, version } = manifest;
    const versions = { [version]: { ...manifest, dist: { tarball: `${url}/${name}.tgz` } } };
    routes.set(`/${name}`, JSON.stringify({ name, versions, "dist-tags": { latest: version } }));
    routes.set(`/${name}.tgz`, fs.readFileSync(tarball));
  }
  return { url, close: () => server.close() };
}
