// The library's `fileTypeFromFile` imports a dependency by a computed name, which esbuild cannot bundle.
import { openAsBlob } from 'node:fs'
import { fileTypeFromBlob } from 'file-type'

export * from 'file-type'

export const fileTypeFromFile = async (path, options) => fileTypeFromBlob(await openAsBlob(path), options)
