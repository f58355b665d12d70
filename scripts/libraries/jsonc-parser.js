// The package's main entry is a UMD module, whose `require` calls esbuild cannot bundle.
export { visit } from 'jsonc-parser/lib/esm/main.js'
