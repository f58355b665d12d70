// Opens the authorization URL and waits for the redirect, either on a loopback port or as a pasted URL.
import { randomUUID } from 'node:crypto'
import { once } from 'node:events'
import type { AddressInfo } from 'node:net'
import type { Readable, Writable } from 'node:stream'
import type { CommandContext } from 'pipechat'
import { withTimeLimit } from 'pipechat/kit'
import { openBrowser } from './browser.ts'
import { isLoopbackUrl } from './http.ts'

const LOGIN_TIMEOUT_MINUTES = 10
const DEFAULT_REDIRECT_URI = 'http://127.0.0.1:0/callback'
const PAGE_HEADERS = { 'content-type': 'text/plain; charset=utf-8', connection: 'close' }

export interface RedirectListener {
  url: string
  /** The OAuth `state` parameter, which binds the callback to this login. */
  state: string
  /** Resolves to the query parameters of the callback URL. */
  waitForCallback(authorizationUrl: URL, serverName: string, context: CommandContext): Promise<URLSearchParams>
  close(): void
}

export async function listenForRedirect(redirectUri = DEFAULT_REDIRECT_URI): Promise<RedirectListener> {
  const url = URL.parse(redirectUri)
  if (url?.protocol !== 'http:' || !isLoopbackUrl(url)) {
    throw new Error(`"redirectUri" must start with http://localhost or http://127.0.0.1. Received "${redirectUri}".`)
  }
  const state = randomUUID()
  const callbackController = new AbortController()

  /** Completes the login and returns `true` if `callbackUrl` has the expected `state` and a `code` or `error`. */
  function acceptCallbackUrl(callbackUrl: string): boolean {
    const parameters = URL.parse(callbackUrl.trim(), redirectUri)?.searchParams
    const isValidCallback = parameters?.get('state') === state && (parameters.has('code') || parameters.has('error'))
    if (isValidCallback) callbackController.abort(parameters)
    return isValidCallback
  }

  const { createServer } = await import('node:http')
  const server = createServer((request, response) => {
    if (acceptCallbackUrl(request.url ?? ''))
      response.writeHead(200, PAGE_HEADERS).end('You can close this page and go back to chat.\n')
    else
      response
        .writeHead(400, PAGE_HEADERS)
        .end('Invalid callback. Expected the "state" and "code" of the pending login.\n')
  })
  server.listen(Number(url.port || 80), url.hostname === '[::1]' ? '::1' : '127.0.0.1')
  await once(server, 'listening').catch(({ code }) => {
    throw new Error(`cannot listen on port ${url.port} (${code}). Free it, or change "port" under "oauth".`)
  })
  url.port = String((server.address() as AddressInfo).port)

  async function waitForCallback(
    authorizationUrl: URL,
    serverName: string,
    context: CommandContext,
  ): Promise<URLSearchParams> {
    const formatInstructions = (displayName: string): string =>
      `To log in to ${displayName}, open this URL:\n\n${authorizationUrl}\n\n` +
      'If the browser is on another machine, it is redirected to a page that cannot load.\nPaste the URL of that page here.\n'

    async function promptForLogin(timeoutSignal: AbortSignal): Promise<void> {
      const signal = AbortSignal.any([timeoutSignal, callbackController.signal])
      void openBrowser(authorizationUrl, context)
      if (context.terminal) {
        const isTerminal = context.env('TERM') !== 'dumb'
        return context.terminal.use(({ input, output, visible }) => {
          output.write(formatInstructions(visible(serverName)))
          return readPastedUrl({ input, output, terminal: isTerminal, signal }, acceptCallbackUrl)
        })
      }
      process.stderr.write(formatInstructions(JSON.stringify(serverName)))
      await readPastedUrl({ input: process.stdin, output: process.stderr, terminal: false, signal }, acceptCallbackUrl)
      // After EOF on stdin, the browser redirect can still arrive.
      if (!signal.aborted) await once(signal, 'abort')
    }

    const message = `the login timed out after ${LOGIN_TIMEOUT_MINUTES} minutes`
    return withTimeLimit(
      { seconds: LOGIN_TIMEOUT_MINUTES * 60, message, signal: context.signal },
      async (timeoutSignal) => {
        await promptForLogin(timeoutSignal)
        if (!callbackController.signal.aborted) throw new Error('the login was cancelled')
        return callbackController.signal.reason
      },
    )
  }

  const closeServer = (): void => server.close().closeAllConnections()
  return {
    url: redirectUri === DEFAULT_REDIRECT_URI ? url.href : redirectUri,
    state,
    waitForCallback,
    close: closeServer,
  }
}

interface ReadlineOptions {
  input: Readable
  output: Writable
  terminal: boolean
  signal: AbortSignal
}

/** Resolves on EOF, Ctrl-C or Ctrl-D, or when `options.signal` aborts. */
async function readPastedUrl(
  options: ReadlineOptions,
  acceptCallbackUrl: (callbackUrl: string) => boolean,
): Promise<void> {
  const { createInterface } = await import('node:readline')
  if (options.signal.aborted) return
  const lineReader = createInterface({ ...options, prompt: '' })
  lineReader.on('SIGCONT', () => lineReader.resume())
  lineReader.on('line', (line) => {
    if (!line.trim() || acceptCallbackUrl(line)) return
    options.output.write('Invalid callback URL for this login. Paste the full URL, including "code" and "state".\n')
  })
  await once(lineReader, 'close')
}
