// The Homebrew formula, which installs from the archives of a GitHub release.

import { DESCRIPTION, LICENSE } from "./release.js";

/** @import {Archive} from "./archive.js" */
/** @import {Release} from "./release.js" */

const SYSTEMS = { darwin: "on_macos", linux: "on_linux" };
const PROCESSORS = { arm64: "on_arm", x64: "on_intel" };

/**
 * @param {Release} release
 * @param {Archive[]} archives
 */
export function formula({ version, repository }, archives) {
  /** @param {Archive} archive */
  const download = ({ target, name, sha256 }) => `    ${PROCESSORS[target.cpu]} do
      url "${repository}/releases/download/v${version}/${name}"
      sha256 "${sha256}"
    end
`;
  const systems = Object.entries(SYSTEMS).flatMap(([os, block]) => {
    const downloads = archives.filter(({ target }) => target.os === os).map(download);
    return downloads.length > 0 ? [`  ${block} do\n${downloads.join("")}  end\n`] : [];
  });
  return `class Weir < Formula
  desc "${DESCRIPTION}"
  homepage "${repository}"
  version "${version}"
  license "${LICENSE}"

${systems.join("\n")}
  def install
    bin.install "weir", "weir-shim"
    man1.install Dir["man/*.1"]
    bash_completion.install "completions/weir.bash" => "weir"
    zsh_completion.install "completions/_weir"
    fish_completion.install "completions/weir.fish"
    doc.install "docs"
  end

  def caveats
    <<~TEXT
      Run \`weir setup\` to put Weir in front of your MCP servers.
      After an upgrade, \`weir restart\` moves running clients to the new version.
    TEXT
  end

  test do
    assert_match version.to_s, shell_output("#{bin}/weir --version")
    assert_equal "through\\n", shell_output("#{bin}/weir-shim --standalone echo through")
  end
end
`;
}
