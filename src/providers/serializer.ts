import type { Item, RequestBody } from '../protocols/types.ts'

const NO_ITEMS: Item[] = []

/**
 * Produces the bytes of `JSON.stringify(body)` incrementally. A conversation is mostly append-only, so previously
 * serialized items remain in the buffer, and each request serializes only the new items.
 */
export class RequestSerializer {
  private buffer = Buffer.alloc(0)
  private prefix = ''
  private items: Item[] = []
  private endOffset = 0
  private otherFields?: { keysAndValues: unknown[]; prefix: string; suffix: string }

  serialize(body: RequestBody, messagesKey: string): Buffer {
    const items = body[messagesKey] as Item[]
    const { prefix, suffix } = this.serializeOtherFields(body, messagesKey)
    if (prefix !== this.prefix || this.items.some((item, index) => item !== items[index])) {
      this.prefix = prefix
      this.items = []
      this.endOffset = this.write(prefix, 0)
    }
    for (const item of items.slice(this.items.length)) {
      if (this.items.push(item) > 1) this.endOffset = this.write(',', this.endOffset)
      this.endOffset = this.write(JSON.stringify(item), this.endOffset)
    }
    const length = this.write(suffix === '}' ? ']}' : `],${suffix}`, this.endOffset)
    return this.buffer.subarray(0, length)
  }

  /** Returns the JSON before and after the items. It is reused while every field has the same identity. */
  private serializeOtherFields(body: RequestBody, messagesKey: string): { prefix: string; suffix: string } {
    const entries = Object.entries({ ...body, [messagesKey]: NO_ITEMS })
    const keysAndValues = entries.flat()
    const previous = this.otherFields
    const isUnchanged = (value: unknown, index: number): boolean => value === keysAndValues[index]
    if (previous?.keysAndValues.length === keysAndValues.length && previous.keysAndValues.every(isUnchanged))
      return previous
    const suffixIndex = entries.findIndex(([key]) => key === messagesKey) + 1
    const prefix = JSON.stringify(Object.fromEntries(entries.slice(0, suffixIndex))).slice(0, -2)
    const suffix = JSON.stringify(Object.fromEntries(entries.slice(suffixIndex))).slice(1)
    this.otherFields = { keysAndValues, prefix, suffix }
    return this.otherFields
  }

  private write(text: string, offset: number): number {
    const requiredBytes = offset + Buffer.byteLength(text)
    if (requiredBytes > this.buffer.length) {
      const newBuffer = Buffer.allocUnsafe(Math.ceil(requiredBytes * 1.5))
      this.buffer.copy(newBuffer, 0, 0, offset)
      this.buffer = newBuffer
    }
    return offset + this.buffer.write(text, offset)
  }
}
