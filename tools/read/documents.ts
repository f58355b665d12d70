// Reads files that are not plain text: images, PDFs, and documents that a loader converts.
import { existsSync } from 'node:fs'
import type { Context, Output } from 'pipechat'
import { findLoader, IMAGE_TYPES, locate, MB, type OpenFile, type Place, stamp, withFile } from 'pipechat/kit'

const PDF_TYPE = 'application/pdf'
/** The same limit as for `-f`. If a provider has a lower one, the rejected file is removed from the request. */
const MAX_MEDIA_MB = 24

/** Spill files of converted text by file version and loader settings, so that paging runs the loader once. */
const spillPathsByVersion = new Map<string, string>()

/** Returns a spill file with the text of `resolvedPath`, or `undefined` if its extension has no loader. */
export async function convertDocument(resolvedPath: Place, context: Context): Promise<Place | undefined> {
  const loader = findLoader(resolvedPath.name, context)
  if (!loader) return undefined
  const version = JSON.stringify([resolvedPath.real, stamp(resolvedPath.real), context.settings.loaders])
  const cachedPath = spillPathsByVersion.get(version)
  if (cachedPath && existsSync(cachedPath)) return locate(cachedPath, context)
  const text = await withFile(resolvedPath, context, ({ file }) => loader(file.fd, context.signal))
  const spill = context.spill()
  try {
    spill.write(text)
  } finally {
    spill.close()
  }
  spillPathsByVersion.set(version, spill.path)
  return locate(spill.path, context)
}

export function readMedia(file: OpenFile, name: string, size: number): Output {
  const mimeType = file.mediaType
  const fileDetails = `${mimeType ?? 'it holds NUL bytes'}, ${size} bytes`
  const isPdf = mimeType === PDF_TYPE
  if (!mimeType || !(isPdf || IMAGE_TYPES.includes(mimeType))) {
    throw new Error(
      `${name} is a binary file (${fileDetails}). Convert it to UTF-8 text, PNG, JPEG, GIF, WebP or PDF first, or ask the user to add its extension to "loaders" in config.yaml.`,
    )
  }
  if (size > MAX_MEDIA_MB * MB) {
    const hint = isPdf ? 'PDFs. Extract its text' : 'images. Scale it down'
    throw new Error(`${name} (${fileDetails}) exceeds the ${MAX_MEDIA_MB} MB limit for ${hint}.`)
  }
  const data = file.read(Buffer.allocUnsafe(size), 0).toString('base64')
  return { text: `${name} (${fileDetails})`, images: [{ mimeType, data }] }
}
