import { readFileSync } from "node:fs";
import { defineConfig, type Plugin } from "vite";

// Vite lists the licences of bundled scripts only.
const fontLicense: Plugin = {
  name: "font-license",
  generateBundle() {
    const source = readFileSync("node_modules/@fontsource-variable/inter/LICENSE");
    this.emitFile({ type: "asset", fileName: "font-license.txt", source });
  },
};

export default defineConfig({
  base: "./",
  logLevel: "warn",
  plugins: [fontLicense],
  build: {
    outDir: "../extender/server/page",
    emptyOutDir: true,
    // The content security policy allows files from the service, and no data: URLs.
    assetsInlineLimit: 0,
    license: { fileName: "licenses.md" },
  },
});
