// Implements `-f URL`. Any host is allowed for the user's URL, but server-controlled redirects are restricted.
import type { Attacher, HttpResponse } from 'pipechat'
import { invalidBytesNote, MB, messageOf, readBody, withDeadline } from 'pipechat/kit'
import { decodePage } from './charset.ts'
import { convertPage, isTextMediaType, MAX_REDIRECTS, parseMediaType, sendGetRequest } from './request.ts'
import { classifyHostAddresses, redactUrlCredentials, registerUrlCredentials } from './url-safety.ts'

const MAX_DOWNLOAD_MEGABYTES = 24
const MAX_PAGE_MEGABYTES = 5

type AttacherContext = Parameters<Attacher['run']>[1]

/** Converts HTML to Markdown, and text with a declared charset to UTF-8. Other content is returned unchanged. */
async function readAttachment(response: HttpResponse, displayUrl: URL, context: AttacherContext): Promise<Buffer> {
  const bytes = await readBody(response, MAX_DOWNLOAD_MEGABYTES)
  const contentType = response.headers['content-type'] ?? ''
  const mediaType = parseMediaType(contentType)
  const bodyPrefix = bytes.toString('latin1', 0, 1024)
  const isHtml = mediaType ? mediaType.includes('html') : /^\s*<(!doctype html|html)/i.test(bodyPrefix)
  // Misconfigured servers label binary content as text/html.
  const isMislabelled =
    bodyPrefix.startsWith('%PDF-') ||
    (bodyPrefix.includes('\0') && !/utf-?16|^\xff\xfe|^\xfe\xff/i.test(bodyPrefix + contentType))
  const needsDecoding = isHtml || (isTextMediaType(mediaType) && /charset/i.test(contentType))
  if (!needsDecoding || isMislabelled) return bytes

  if (isHtml && bytes.length > MAX_PAGE_MEGABYTES * MB) {
    throw new Error(`The page (${bytes.length} bytes) exceeds the limit of ${MAX_PAGE_MEGABYTES} MB.`)
  }
  const { text, encoding, isExact } = decodePage(bytes, contentType, isHtml)
  if (!isHtml && encoding === 'UTF-8') return bytes
  const content = isHtml ? await convertPage(text, mediaType, displayUrl, { requireComplete: true }) : text
  if (isHtml && /^Title: .*$/.test(content.trim())) return Buffer.alloc(0)
  if (isExact) return Buffer.from(content)
  context.warn(`${displayUrl} is not valid ${encoding}, so some characters are lost.`)
  return Buffer.from(`${invalidBytesNote(encoding)}\n\n${content}`)
}

async function resolveRedirect(url: URL, location: string): Promise<URL> {
  const redirectUrl = URL.canParse(location, url.href) ? new URL(location, url) : undefined
  if (!redirectUrl || !/^https?:$/.test(redirectUrl.protocol))
    throw new Error(
      `Invalid redirect target${redirectUrl ? ` with the scheme "${redirectUrl.protocol}"` : ''}. Expected an http:// or https:// URL.`,
    )
  // Forward the URL's credentials only to the same origin.
  const { username = '', password = '' } = redirectUrl.origin === url.origin ? url : {}
  Object.assign(redirectUrl, { username, password })
  if (redirectUrl.hostname === url.hostname || !(await classifyHostAddresses(redirectUrl)).includes(true))
    return redirectUrl
  const sourcePrivateFlags = await classifyHostAddresses(url)
  if (sourcePrivateFlags.length > 0 && !sourcePrivateFlags.includes(false)) return redirectUrl
  throw new Error(
    `It redirects to the private URL ${redactUrlCredentials(redirectUrl)}. To allow it, pass that URL to -f.`,
  )
}

async function downloadAttachment(initialUrl: URL, context: AttacherContext, signal: AbortSignal): Promise<Buffer> {
  let url = initialUrl
  for (let redirectCount = 0; redirectCount <= MAX_REDIRECTS; redirectCount++) {
    registerUrlCredentials(url, context)
    const displayUrl = redactUrlCredentials(url)
    const readResponse = (response: HttpResponse): Promise<Buffer> => readAttachment(response, displayUrl, context)
    const result = await sendGetRequest(url, { host: context, signal, displayUrl, readResponse })
    if ('content' in result) return result.content
    url = await resolveRedirect(url, result.location)
  }
  throw new Error(`It redirects more than ${MAX_REDIRECTS} times.`)
}

export const createUrlAttacher = (scheme: string): Attacher => ({
  attaches: scheme,
  async run(rawUrl, context) {
    // Omit `rawUrl` from the message: a password cannot be redacted from a URL that does not parse.
    if (!URL.canParse(rawUrl)) throw new Error(`The ${scheme}:// argument of -f is not a valid URL.`)
    const url = new URL(rawUrl)
    const name = redactUrlCredentials(url).href
    try {
      const bytes = await withDeadline(context, (signal) => downloadAttachment(url, context, signal))
      if (bytes.length === 0)
        throw new Error('The response has no text. Pages rendered by JavaScript are not supported.')
      return { name, bytes }
    } catch (error) {
      context.signal.throwIfAborted()
      throw new Error(`Cannot attach ${name}: ${messageOf(error) || (error as NodeJS.ErrnoException).code}`)
    }
  },
})
