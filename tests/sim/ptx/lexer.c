#include "tests/sim/ptx/lexer.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tests/sim/support.h"

static bool in_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

static void skip_blanks(Lexer *lexer) {
  for (const char *at = lexer->rest;; lexer->rest = at) {
    if (at[0] == '/' && at[1] == '/') {
      at += strcspn(at, "\n");
    } else if (at[0] == '/' && at[1] == '*') {
      const char *end = strstr(at + 2, "*/");
      if (end == NULL) stop("PTX line %d: a comment never ends", lexer->line);
      for (; at < end + 2; at++) lexer->line += *at == '\n';
    } else if (isspace((unsigned char)*at)) {
      lexer->line += *at++ == '\n';
    } else {
      return;
    }
  }
}

Token lexer_next(Lexer *lexer) {
  Token taken = lexer->token;
  skip_blanks(lexer);
  const char *start = lexer->rest, *end = start;
  TokenKind kind = TOKEN_SYMBOL;
  if (*start == '\0') {
    kind = TOKEN_END;
  } else if (*start == '"') {
    kind = TOKEN_STRING;
    end += 1 + strcspn(start + 1, "\"\n");
    if (*end++ != '"') stop("PTX line %d: a string never ends", lexer->line);
  } else if (in_word(*start)) {
    kind = isdigit((unsigned char)*start) ? TOKEN_NUMBER : TOKEN_WORD;
    while (in_word(*end) || (end[0] == ':' && end[1] == ':')) end += *end == ':' ? 2 : 1;
  } else {
    end++;
  }
  lexer->token = (Token){kind, start, (int)(end - start), lexer->line};
  lexer->rest = end;
  return taken;
}

void lexer_skip_words(Lexer *lexer) {
  for (;; lexer->rest++, lexer->line++) {
    lexer->rest += strcspn(lexer->rest, "{};\"/\n");
    if (*lexer->rest != '\n') break;
  }
  lexer_next(lexer);
}

Lexer lexer_start(const char *text) {
  Lexer lexer = {.rest = text, .line = 1};
  lexer_next(&lexer);
  return lexer;
}

bool token_is(Token token, const char *text) {
  return strncmp(token.text, text, (size_t)token.length) == 0 && text[token.length] == '\0';
}

bool tokens_match(Token a, Token b) {
  return a.length == b.length && memcmp(a.text, b.text, (size_t)a.length) == 0;
}

const char *(*lexer_context)(void);

static const char *context(void) { return lexer_context == NULL ? "" : lexer_context(); }

void lexer_reject(Token token, const char *problem) {
  if (token.kind == TOKEN_END) stop("PTX line %d: %s the end of the text", token.line, problem);
  stop("PTX line %d: %s '%.*s'%s", token.line, problem, SPELLING(token), context());
}

bool lexer_accept(Lexer *lexer, const char *text) {
  if (!token_is(lexer->token, text)) return false;
  lexer_next(lexer);
  return true;
}

void lexer_expect(Lexer *lexer, const char *text) {
  if (lexer_accept(lexer, text)) return;
  stop("PTX line %d: expected '%s' before '%.*s'%s", lexer->token.line, text,
       SPELLING(lexer->token), context());
}

Token lexer_word(Lexer *lexer) {
  if (lexer->token.kind != TOKEN_WORD) lexer_reject(lexer->token, "expected a name before");
  return lexer_next(lexer);
}

uint64_t lexer_number(Lexer *lexer) {
  bool negative = lexer_accept(lexer, "-");
  Token token = lexer_next(lexer);
  if (token.kind != TOKEN_NUMBER) lexer_reject(token, "expected a number before");

  bool is_float = token.length > 2 && token.text[0] == '0' && strchr("fFdD", token.text[1]);
  char *end = NULL;
  uint64_t value = is_float ? strtoull(token.text + 2, &end, 16) : strtoull(token.text, &end, 0);
  end += *end == 'U';
  if (end != token.text + token.length || (is_float && negative)) {
    lexer_reject(token, "unsupported literal");
  }
  return negative ? 0 - value : value;
}

void lexer_skip_line(Lexer *lexer, int line) {
  while (lexer->token.kind != TOKEN_END && lexer->token.line == line) lexer_next(lexer);
}
