import { defineConfig } from "vite";

export default defineConfig({
  base: "./",
  logLevel: "warn",
  build: {
    outDir: "../extender/server/page",
    emptyOutDir: true,
    // The content security policy allows files from the service, and no data: URLs.
    assetsInlineLimit: 0,
    license: { fileName: "licenses.md" },
  },
});
