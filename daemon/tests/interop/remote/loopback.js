// Loaded into server-everything, which would listen on every address: it gets a free loopback port
// instead, and prints it.

import { Server } from "node:net";

const listen = Server.prototype.listen;

/** @this {Server} */
Server.prototype.listen = function () {
  return listen.call(this, 0, "127.0.0.1", () => console.log(this.address().port));
};
