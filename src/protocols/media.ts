// Detects and replaces images and PDFs in the items of any protocol.
import { isObject } from '../lib/json/json.ts'
import { isImage } from './calls.ts'
import type { Item, Media, Protocol } from './types.ts'

export type MediaKind = 'image' | 'PDF'

const getMediaKind = (media: Media): MediaKind => (isImage(media) ? 'image' : 'PDF')

export function containsMedia(item: Item, kind: MediaKind, protocol: Protocol): boolean {
  const { media = [], results = [] } = protocol.decode(item)
  return [...media, ...results.flatMap(({ images = [] }) => images)].some((file) => getMediaKind(file) === kind)
}

/** Replaces each file of type `kind` in a message or tool result with the text `placeholder`. */
export function replaceMedia(item: Item, kind: MediaKind, protocol: Protocol, placeholder: string): Item {
  if (!containsMedia(item, kind, protocol)) return item
  const key = 'output' in item ? 'output' : 'content'
  const parts = (item[key] as unknown[]).filter(isObject).map((part) => {
    const singlePartItem = { role: 'user', content: [part] }
    if (!containsMedia(singlePartItem, kind, protocol)) return part
    if (!Array.isArray(part.content)) return protocol.createTextPart(placeholder)
    // An Anthropic tool result is a block with nested parts.
    return {
      ...part,
      content: replaceMedia({ role: 'user', content: part.content }, kind, protocol, placeholder).content,
    }
  })
  return { ...item, [key]: parts }
}
