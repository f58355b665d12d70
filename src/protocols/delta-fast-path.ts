import { tryParseJson } from '../lib/json/json.ts'

/**
 * Consecutive stream events usually differ only in their text delta. After one event is fully parsed, only the delta
 * of each following event is parsed, which halves the processing time of a long response.
 */
export class DeltaFastPath {
  private prefix = ''
  private suffix = ''
  /** Set to false once the server varies another field, because a failed parse is slow. */
  private isEnabled = true

  /** Records the JSON before and after `text` in the event `data`, whose only payload is the string at `key`. */
  recordTemplate(data: string, key: string, text: string): void {
    if (!this.isEnabled) return
    const field = `"${key}":`
    const start = data.indexOf(field) + field.length
    const encodedText = JSON.stringify(text)
    const isUnambiguous = start >= field.length && data.startsWith(encodedText, start) && !data.includes(field, start)
    this.prefix = isUnambiguous ? data.slice(0, start) : ''
    this.suffix = data.slice(start + encodedText.length)
  }

  /** Returns the text delta of `data`, or `undefined` if `data` does not match the recorded template. */
  extractText(data: string): string | undefined {
    const { prefix, suffix } = this
    const end = data.length - suffix.length
    if (!prefix || !this.isEnabled || data.slice(0, prefix.length) !== prefix || data.slice(end) !== suffix)
      return undefined
    const text = tryParseJson(data.slice(prefix.length, end))
    if (typeof text === 'string') return text
    this.isEnabled = false
    return undefined
  }
}
