// Converts the editor's content blocks to a prompt.
import { fileURLToPath } from 'node:url'
import type * as acp from '@agentclientprotocol/sdk'
import type { Attachment, Chat } from '../../index.ts'
import { INVALID_PARAMS, ProtocolError } from '../channel.ts'

/** Returns the path of a `file:` URI with its fragment, such as a line range. Returns any other URI unchanged. */
function toResourceName(uri: string): string {
  const url = URL.parse(uri)
  return url?.protocol === 'file:' && !url.hostname && !/%2f|%(?![\da-f]{2})/i.test(url.pathname)
    ? fileURLToPath(url) + url.hash
    : uri
}

function decodeBase64(name: string, data: string): Buffer {
  const bytes = Buffer.from(data, 'base64')
  if (bytes.length > 0 && !/[^\w+/=\s-]/.test(data)) return bytes
  throw new ProtocolError(INVALID_PARAMS, `Invalid data for ${name}. Expected non-empty base64.`)
}

async function readImage(chat: Chat, { data, uri, mimeType }: acp.ImageContent): Promise<Attachment> {
  const name = uri?.startsWith('file:') ? toResourceName(uri) : 'image'
  const attachment = await chat.createAttachment(name, decodeBase64(name, data))
  if ('media' in attachment || mimeType === 'image/svg+xml') return attachment
  throw new ProtocolError(INVALID_PARAMS, `The data of ${name} is not ${mimeType}. Expected PNG, JPEG, GIF or WebP.`)
}

function readResource(chat: Chat, { resource }: acp.EmbeddedResource): Promise<Attachment> {
  const name = toResourceName(resource.uri)
  return chat.createAttachment(
    name,
    'text' in resource ? Buffer.from(resource.text) : decodeBase64(name, resource.blob),
  )
}

/** A link is passed as its path, so the model reads it with a tool, under the permission rules. */
function getInlineText(block: acp.ContentBlock): string {
  if (block.type === 'text') return block.text
  if (block.type === 'resource_link') return toResourceName(block.uri)
  return block.type === 'resource' ? toResourceName(block.resource.uri) : ''
}

/** Consecutive text blocks are paragraphs. A resource is mentioned inside a sentence. */
function joinBlocks(blocks: acp.ContentBlock[]): string {
  let text = ''
  for (const [index, block] of blocks.entries()) {
    const inlineText = getInlineText(block)
    const isParagraph = block.type === 'text' && blocks[index - 1]?.type === 'text'
    const needsSpace = /\S/.test(text.slice(-1)) && /^[^\s,.;:!?)]/.test(inlineText)
    text += (isParagraph ? '\n\n' : needsSpace ? ' ' : '') + inlineText
  }
  return text
}

/** Some clients send context, such as rule files, in text blocks before the one with the user's command. */
async function findCommandIndex(chat: Chat, blocks: acp.ContentBlock[]): Promise<number> {
  const [previousBlock, lastBlock] = blocks.slice(-2)
  if (previousBlock?.type !== 'text' || lastBlock?.type !== 'text') return 0
  const commandName = /^\/(\S+)/.exec(lastBlock.text)?.[1]
  return commandName && (await chat.listCommands()).some(({ name }) => name === commandName) ? blocks.length - 1 : 0
}

export async function readPrompt(
  chat: Chat,
  blocks: acp.ContentBlock[],
): Promise<{ text: string; attachments: Attachment[]; startsWithSlash: boolean }> {
  const attachments: Attachment[] = []
  const commandIndex = await findCommandIndex(chat, blocks)
  if (commandIndex > 0)
    attachments.push(await chat.createAttachment('context', Buffer.from(joinBlocks(blocks.slice(0, commandIndex)))))
  for (const block of blocks) {
    if (block.type === 'image') attachments.push(await readImage(chat, block))
    if (block.type === 'resource') attachments.push(await readResource(chat, block))
    if (block.type === 'audio')
      throw new ProtocolError(
        INVALID_PARAMS,
        'Unsupported content type "audio". Expected text, an image or a resource.',
      )
  }
  const text = joinBlocks(blocks.slice(commandIndex))
  // The path of a resource, such as /docs, is never a command.
  const firstBlock = blocks.slice(commandIndex).find(getInlineText)
  return { text, attachments, startsWithSlash: firstBlock?.type === 'text' && text.startsWith('/') }
}
