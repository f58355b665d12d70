// The main function of a session process: handles the server's messages until it disconnects.
import type * as acp from '@agentclientprotocol/sdk'
import type { OpenOptions } from '../../index.ts'
import { Channel } from '../channel.ts'
import { EditorSession, type OpenRequest } from './session.ts'

export async function serveSession(chatOptions: OpenOptions, signal: AbortSignal): Promise<void> {
  let session: EditorSession | undefined
  const channel: Channel = new Channel(process, async (method, params) => {
    if (method === 'open') {
      session = await EditorSession.open(channel, params as OpenRequest, chatOptions)
      return session.createOpenResponse()
    }
    if (method === 'prompt') return session?.prompt((params as acp.PromptRequest).prompt)
    if (method === 'configure') return session?.configure(params as acp.SetSessionConfigOptionRequest)
    if (method === 'cancel') return session?.cancel()
    return session?.close()
  })
  await new Promise((resolve) => {
    if (!process.connected || signal.aborted) resolve(undefined)
    process.once('disconnect', resolve)
    signal.addEventListener('abort', resolve)
  })
  await session?.close()
}
